/* Writes the folders that the trainer's tests read, under the working directory. */
#include "tests/examples/sample.h"

#include <stdlib.h>

int main(void)
{
    sample *train = sample_create(1);
    sample *test = sample_create(2);

    sample_write(train, "plain", "train", '.', false);
    sample_write(test, "plain", "t10k", '.', false);
    sample_write(train, "gzipped", "train", '-', true);
    sample_write(test, "gzipped", "t10k", '-', true);
    train->images_size /= 2;
    sample_write(train, "truncated", "train", '-', false);
    free(train);
    free(test);
    return EXIT_SUCCESS;
}
