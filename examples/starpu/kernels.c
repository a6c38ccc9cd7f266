#include "kernels.h"

#include <cblas.h>
#include <math.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): StarPU keeps addresses as integers. */
#define VALUES(i) ((float *)STARPU_MATRIX_GET_PTR(data[i]))
#define SIDE ((int)STARPU_MATRIX_GET_NX(data[0]))
#define VALUE(x) STARPU_VALUE, &(x), sizeof(x)

static void run_draw(void *data[], void *arguments)
{
    float range;
    int seed;
    starpu_codelet_unpack_args(arguments, &range, &seed);

    uint64_t state = (uint64_t)seed * 0xd1342543de82ef95;
    for (int i = 0; i < SIDE * SIDE; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        VALUES(0)[i] = range * ((float)(state >> 40) * 0x1p-23F - 1);
    }
}

void draw(matrix x, float range, int seed)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {run_draw}, .nbuffers = 1, .name = "draw"};
    starpu_task_insert(&codelet, STARPU_W, x, VALUE(range), VALUE(seed), 0);
}

static void run_multiply(void *data[], void *arguments)
{
    transposed which;
    bool adds;
    starpu_codelet_unpack_args(arguments, &which, &adds);

    cblas_sgemm(CblasRowMajor, which == FIRST ? CblasTrans : CblasNoTrans,
                which == SECOND ? CblasTrans : CblasNoTrans, SIDE, SIDE, SIDE, 1, VALUES(0), SIDE,
                VALUES(1), SIDE, adds ? 1.0F : 0.0F, VALUES(2), SIDE);
}

void multiply(const char *name, matrix a, matrix b, transposed which, matrix c, bool adds)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {run_multiply},
                                            .nbuffers = STARPU_VARIABLE_NBUFFERS};

    openblas_set_num_threads(1); /* StarPU's workers are the threads */
    starpu_task_insert(&codelet, STARPU_NAME, name, STARPU_R, a, STARPU_R, b,
                       adds ? STARPU_RW : STARPU_W, c, VALUE(which), VALUE(adds), 0);
}

static void run_squash(void *data[], void *arguments)
{
    float *x = VALUES(0);

    (void)arguments;
    for (int i = 0; i < SIDE * SIDE; i++)
        x[i] /= 1 + fabsf(x[i]);
}

void squash(matrix x)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {run_squash}, .nbuffers = 1, .name = "squash"};
    starpu_task_insert(&codelet, STARPU_RW, x, 0);
}

static void run_squash_backward(void *data[], void *arguments)
{
    const float *y = VALUES(0);
    float *gradient = VALUES(1);

    (void)arguments;
    for (int i = 0; i < SIDE * SIDE; i++)
        gradient[i] *= (1 - fabsf(y[i])) * (1 - fabsf(y[i]));
}

void squash_backward(matrix y, matrix gradient)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {run_squash_backward}, .nbuffers = 2, .name = "squash backward"};
    starpu_task_insert(&codelet, STARPU_R, y, STARPU_RW, gradient, 0);
}

static void run_compare(void *data[], void *arguments)
{
    float *error = VALUES(2);

    (void)arguments;
    for (int i = 0; i < SIDE * SIDE; i++)
        error[i] = VALUES(0)[i] - VALUES(1)[i];
    *(double *)STARPU_VARIABLE_GET_PTR(data[3]) += cblas_sdot(SIDE * SIDE, error, 1, error, 1);
}

void compare(matrix y, matrix target, matrix error, starpu_data_handle_t loss)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {run_compare}, .nbuffers = 4, .name = "compare"};
    starpu_task_insert(&codelet, STARPU_R, y, STARPU_R, target, STARPU_W, error, STARPU_RW, loss,
                       0);
}

static void run_descend(void *data[], void *arguments)
{
    float rate;
    starpu_codelet_unpack_args(arguments, &rate);
    cblas_saxpy(SIDE * SIDE, -rate, VALUES(0), 1, VALUES(1), 1);
}

void descend(matrix gradient, matrix weight, float rate)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {run_descend}, .nbuffers = 2, .name = "descend"};
    starpu_task_insert(&codelet, STARPU_R, gradient, STARPU_RW, weight, VALUE(rate), 0);
}
/* NOLINTEND(performance-no-int-to-ptr) */
