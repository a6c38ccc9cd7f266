#include "model.h"

#include <math.h>
#include <stdio.h>

static const float LEARNING_RATE = 0.3F;

/* StarPU allocates it where a task first needs it. */
static matrix make_tile(int side)
{
    matrix t;
    starpu_matrix_data_register(&t, -1, 0, side, side, side, sizeof(float));
    return t;
}

void model_create(model *m, int side, int rank)
{
    m->side = side;
    for (int l = 0; l <= LAYERS; l++) {
        for (int i = 0; i < TILES; i++) {
            m->x[l][i] = make_tile(side);
            m->dx[l][i] = make_tile(side);
            for (int j = 0; j < TILES && l < LAYERS; j++) {
                m->gradient[l][i][j] = make_tile(side);
                m->weight[l][i][j] = make_tile(side);
                draw(m->weight[l][i][j], sqrtf(6.0F / (float)(TILES * side)),
                     -1 - (l * TILES + i) * TILES - j);
            }
        }
    }
    for (int i = 0; i < TILES; i++)
        draw(m->x[0][i], 1, rank * TILES + i);
    m->squares = 0;
    starpu_variable_data_register(&m->loss, STARPU_MAIN_RAM, (uintptr_t)&m->squares,
                                  sizeof m->squares);
}

void model_destroy(model *m)
{
    for (int l = 0; l <= LAYERS; l++) {
        for (int i = 0; i < TILES; i++) {
            starpu_data_unregister(m->x[l][i]);
            starpu_data_unregister(m->dx[l][i]);
            for (int j = 0; j < TILES && l < LAYERS; j++) {
                starpu_data_unregister(m->gradient[l][i][j]);
                starpu_data_unregister(m->weight[l][i][j]);
            }
        }
    }
    starpu_data_unregister(m->loss);
}

static void forward(model *m, int l)
{
    for (int j = 0; j < TILES; j++) {
        for (int i = 0; i < TILES; i++)
            multiply("forward", m->x[l][i], m->weight[l][i][j], NEITHER, m->x[l + 1][j], i > 0);
        if (l < LAYERS - 1)
            squash(m->x[l + 1][j]);
    }
}

static void backward(model *m, int l, exchange_fn *exchange)
{
    for (int i = 0; i < TILES; i++) {
        for (int j = 0; j < TILES; j++) {
            char name[64];
            snprintf(name, sizeof name, "layer %d, tile %d %d", l, i, j);
            multiply("backward", m->x[l][i], m->dx[l + 1][j], FIRST, m->gradient[l][i][j], false);
            exchange(name, m->gradient[l][i][j]);
        }
    }
    for (int i = 0; i < TILES && l > 0; i++) {
        for (int j = 0; j < TILES; j++)
            multiply("backward", m->dx[l + 1][j], m->weight[l][i][j], SECOND, m->dx[l][i], j > 0);
        squash_backward(m->x[l][i], m->dx[l][i]);
    }
    for (int i = 0; i < TILES; i++)
        for (int j = 0; j < TILES; j++)
            descend(m->gradient[l][i][j], m->weight[l][i][j], LEARNING_RATE / (float)m->side);
}

void model_step(model *m, exchange_fn *exchange)
{
    for (int l = 0; l < LAYERS; l++)
        forward(m, l);
    for (int i = 0; i < TILES; i++)
        compare(m->x[LAYERS][i], m->x[0][i], m->dx[LAYERS][i], m->loss);
    for (int l = LAYERS - 1; l >= 0; l--)
        backward(m, l, exchange);
}

double model_take_loss(model *m)
{
    starpu_data_acquire(m->loss, STARPU_RW);
    const double loss = m->squares / (TILES * m->side * m->side);
    m->squares = 0;
    starpu_data_release(m->loss);
    return loss;
}
