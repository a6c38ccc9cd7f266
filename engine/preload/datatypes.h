/* MPI's datatypes, as the library's. */
#ifndef GW_PRELOAD_DATATYPES_H
#define GW_PRELOAD_DATATYPES_H

#include <gradweave.h>

enum {
    GW_LARGEST_DATATYPE = 16 /* in bytes, of those that the library reduces */
};

/* An element is `values` of `type`: two if it is complex, and none if only MPI can reduce it. */
typedef struct gw_element {
    gw_dtype type;
    size_t values;
} gw_element;

gw_element gw_element_of(MPI_Datatype datatype);

#endif
