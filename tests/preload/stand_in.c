/* As the serial builds of solvers have it: a library with a few of MPI's names, and its program. */
#pragma GCC visibility push(default)

int MPI_Init(void);
int MPI_Finalize(void);

#ifdef PROGRAM
int main(void)
{
    return MPI_Init() + MPI_Finalize();
}
#else
int MPI_Init(void)
{
    return 2;
}

int MPI_Finalize(void)
{
    return 3;
}
#endif
