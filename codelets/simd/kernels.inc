/* The table of one type's kernels, which ends portable.inc and vector.inc. */
static const gw_kernels T(kernels) = {
    .quantize = T(quantize),
    .unquantize = T(unquantize),
    .reduce = T(reduce),
    .divide = T(divide),
    .all_finite = T(all_finite),
    .pour = T(pour),
    .end_stream = end_stream,
    .drive_encode = T(drive_encode),
    .drive_decode = T(drive_decode),
    .drive_decode_pair = T(drive_decode_pair),
    .drive_is_finite = T(drive_is_finite),
    .topk_encode = T(topk_encode),
    .randk_encode = T(randk_encode),
    .topk_decode = T(topk_decode),
    .randk_decode = T(randk_decode),
    .sparse_is_finite = T(sparse_is_finite),
};
