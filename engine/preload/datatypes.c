#include "preload/datatypes.h"

#include "base/array.h"

typedef enum family {
    REAL,
    COMPLEX,
    SIGNED,
    UNSIGNED
} family;

/* Open MPI leaves out the names of the Fortran types that its compiler lacks. */
static const struct {
    MPI_Datatype datatype;
    family family;
} known[] = {
    {MPI_FLOAT, REAL},
    {MPI_DOUBLE, REAL},
    {MPI_REAL, REAL},
    {MPI_DOUBLE_PRECISION, REAL},
    {MPI_INT, SIGNED},
    {MPI_LONG, SIGNED},
    {MPI_LONG_LONG, SIGNED},
    {MPI_SIGNED_CHAR, SIGNED},
    {MPI_INT8_T, SIGNED},
    {MPI_INT32_T, SIGNED},
    {MPI_INT64_T, SIGNED},
    {MPI_INTEGER, SIGNED},
    {MPI_UNSIGNED, UNSIGNED},
    {MPI_UNSIGNED_LONG, UNSIGNED},
    {MPI_UNSIGNED_LONG_LONG, UNSIGNED},
    {MPI_UNSIGNED_CHAR, UNSIGNED},
    {MPI_UINT8_T, UNSIGNED},
    {MPI_UINT32_T, UNSIGNED},
    {MPI_UINT64_T, UNSIGNED},
    {MPI_C_FLOAT_COMPLEX, COMPLEX},
    {MPI_C_DOUBLE_COMPLEX, COMPLEX},
    {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
    {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
    {MPI_COMPLEX, COMPLEX},
    {MPI_DOUBLE_COMPLEX, COMPLEX},
#if defined(MPI_REAL8) && defined(MPI_INTEGER1) && defined(MPI_COMPLEX16)
    {MPI_REAL4, REAL},
    {MPI_REAL8, REAL},
    {MPI_COMPLEX8, COMPLEX},
    {MPI_COMPLEX16, COMPLEX},
    {MPI_INTEGER1, SIGNED},
    {MPI_INTEGER4, SIGNED},
    {MPI_INTEGER8, SIGNED},
#endif
};

static const gw_element elements[][GW_LARGEST_DATATYPE + 1] = {
    [REAL] = {[4] = {GW_F32, 1}, [8] = {GW_F64, 1}},
    [COMPLEX] = {[8] = {GW_F32, 2}, [16] = {GW_F64, 2}},
    [SIGNED] = {[1] = {GW_I8, 1}, [4] = {GW_I32, 1}, [8] = {GW_I64, 1}},
    [UNSIGNED] = {[1] = {GW_U8, 1}, [4] = {GW_U32, 1}, [8] = {GW_U64, 1}},
};

gw_element gw_element_of(MPI_Datatype datatype)
{
    int size = 0;

    /* MPICH gives that value to the types that it lacks. */
    if (datatype == MPI_DATATYPE_NULL)
        return (gw_element){0};
    for (size_t i = 0; i < GW_LENGTH(known); i++)
        if (known[i].datatype == datatype && PMPI_Type_size(datatype, &size) == MPI_SUCCESS &&
            size <= GW_LARGEST_DATATYPE)
            return elements[known[i].family][size];
    return (gw_element){0};
}
