/* Each of these submits one StarPU task on square tiles of floats, and returns at once. */
#ifndef KERNELS_H
#define KERNELS_H

#include <starpu.h>
#include <stdbool.h>

typedef starpu_data_handle_t matrix;

typedef enum transposed {
    NEITHER,
    FIRST,
    SECOND
} transposed;

/* Uniform between -range and range. */
void draw(matrix x, float range, int seed);

/* c = a b, or c += a b. A trace shows the task under `name`. */
void multiply(const char *name, matrix a, matrix b, transposed which, matrix c, bool adds);

/* The activation, softsign: x becomes y = x / (1 + |x|). Backward, y's gradient becomes x's. */
void squash(matrix x);
void squash_backward(matrix y, matrix gradient);

/* error = y - target. Adds its squares to `loss`, a variable of type double. */
void compare(matrix y, matrix target, matrix error, starpu_data_handle_t loss);

/* weight -= rate * gradient */
void descend(matrix gradient, matrix weight, float rate);

#endif
