/* What the Fortran module cannot do in Fortran. */
#include <gradweave.h>

#include <ISO_Fortran_binding.h>
#include <stdbool.h>
#include <stdio.h>

gw_status gw_fortran_engine_create(int comm, const char *options, gw_engine **engine)
{
    int started = 0;
    int ended = 0;

    /* The conversion aborts unless MPI is running; the library only says so. */
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return gw_engine_create(started && !ended ? MPI_Comm_f2c(comm) : MPI_COMM_NULL, options,
                            engine);
}

typedef struct view {
    void *address;
    ptrdiff_t count; /* negative for an assumed-size array */
    int dtype;       /* negative if there is none for it */
    bool contiguous;
} view;

static int dtype_of(CFI_type_t type)
{
    switch (type) {
    case CFI_type_float:
        return GW_F32;
    case CFI_type_double:
        return GW_F64;
    case CFI_type_int8_t:
        return GW_I8;
    case CFI_type_int32_t:
        return GW_I32;
    case CFI_type_int64_t:
        return GW_I64;
    default:
        return -1;
    }
}

/*
 * GNU Fortran 12 gets `items%member` wrong in two ways: IS_CONTIGUOUS is true of a pointer to it,
 * and a pointer dummy receives the whole of `items`. So the strides and the actual type decide.
 */
void gw_fortran_view(const CFI_cdesc_t *array, view *seen)
{
    const int dtype = dtype_of(array->type);

    *seen = (view){array->base_addr, 1, dtype, dtype >= 0};
    for (int i = 0; i < array->rank; i++) {
        const CFI_dim_t *dim = &array->dim[i];
        seen->contiguous &= dim->extent <= 1 || dim->sm == seen->count * (ptrdiff_t)array->elem_len;
        seen->count *= dim->extent;
    }
    if (seen->count == 0)
        *seen = (view){NULL, 0, dtype, true};
}

static _Thread_local char refusal[256];

/* Makes `why` this thread's last error; "" leaves it to the library again. */
void gw_fortran_set_error(const char *why)
{
    snprintf(refusal, sizeof refusal, "%s", why);
}

const char *gw_fortran_last_error(void)
{
    return refusal[0] != '\0' ? refusal : gw_last_error();
}
