/* Reads a caller's model, whose structs may be those of another release. */
#include "pipeline/pipeline.h"

#include <string.h>

#define END_OF(type, field) (offsetof(type, field) + sizeof((type){0}.field))

enum {
    MOST_STRUCT_BYTES = 4096
};

/* A struct that may grow. */
typedef struct shape {
    const char *name, *size_field;
    size_t first_size; /* in the first release, so it never changes */
    size_t size;
} shape;

static const shape MODEL = {"gw_model", "size", END_OF(gw_model, gpu_address), sizeof(gw_model)};
static const shape LAYER = {"gw_layer", "layer_size", END_OF(gw_layer, cost), sizeof(gw_layer)};

/* `to` is zeroed, and so keeps the default of each field that the caller's struct lacks. */
static gw_status read_struct(const shape *s, const void *from, size_t size, void *to)
{
    if (size < s->first_size || size > MOST_STRUCT_BYTES)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the model's %s must be sizeof(%s), not %zu; GW_MODEL_SIZES sets it",
                       s->size_field, s->name, size);
    for (size_t i = s->size; i < size; i++)
        if (((const char *)from)[i] != 0)
            return gw_fail(GW_ERR_UNSUPPORTED, "a %s sets a field that this release does not have",
                           s->name);
    memcpy(to, from, GW_MIN(size, s->size));
    return GW_OK;
}

gw_status gw_model_read(const gw_model *given, gw_model *model, gw_layer **layers)
{
    *model = (gw_model){0};
    *layers = NULL;
    if (given == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "model is NULL");
    gw_status status = read_struct(&MODEL, given, given->size, model);
    /* The layout refuses these. */
    if (status != GW_OK || model->layers == NULL || model->layer_count < 1 ||
        model->layer_count > GW_MOST_LAYERS)
        return status;

    const char *from = (const char *)model->layers;
    model->layers = *layers = gw_zeroed((size_t)model->layer_count, sizeof **layers);
    if (*layers == NULL)
        return gw_fail_memory("a model's layers");
    for (int i = 0; status == GW_OK && i < model->layer_count; i++, from += model->layer_size)
        status = read_struct(&LAYER, from, model->layer_size, &(*layers)[i]);
    return status;
}
