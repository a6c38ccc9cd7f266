/* Runs the main() of a module as Python loads mpi4py: its MPI is hidden from all other code. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *module = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*its_main)(int, char **) = NULL;

    if (module != NULL)
        *(void **)&its_main = dlsym(module, "main");
    if (its_main != NULL)
        return its_main(argc - 1, argv + 1);
    fprintf(stderr, "loader: %s\n", argc > 1 ? dlerror() : "a module is needed");
    return 1;
}
