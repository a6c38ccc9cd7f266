#include "base/dtype.h"

#include "base/array.h"
#include "base/error.h"

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [GW_F32] = {"f32", 4},   [GW_F64] = {"f64", 8}, [GW_F16] = {"f16", 2}, [GW_BF16] = {"bf16", 2},
    [GW_BYTE] = {"byte", 1}, [GW_I8] = {"i8", 1},   [GW_U8] = {"u8", 1},   [GW_I32] = {"i32", 4},
    [GW_U32] = {"u32", 4},   [GW_I64] = {"i64", 8}, [GW_U64] = {"u64", 8},
};

size_t gw_dtype_size(gw_dtype type)
{
    return (size_t)type < GW_LENGTH(types) ? types[type].size : 0;
}

const char *gw_dtype_name(gw_dtype type)
{
    return (size_t)type < GW_LENGTH(types) ? types[type].name : "unknown";
}

gw_status gw_dtype_check(gw_dtype type, size_t count)
{
    const size_t size = gw_dtype_size(type);
    if (size == 0)
        return gw_fail(GW_ERR_ARGUMENT, "type %d is not a gw_dtype", (int)type);
    if (count > PTRDIFF_MAX / size)
        return gw_fail(GW_ERR_ARGUMENT, "a count of %zu is too large for any buffer of %s", count,
                       gw_dtype_name(type));
    return GW_OK;
}

gw_status gw_dtype_check_arithmetic(gw_dtype type)
{
    if (type == GW_BYTE)
        return gw_fail(GW_ERR_ARGUMENT, "type byte cannot be reduced or coded");
    return gw_dtype_check(type, 0);
}
