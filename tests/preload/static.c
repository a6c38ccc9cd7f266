/* Stands for a program that was linked with MPI's archive. */
int PMPI_Allreduce(void);

int PMPI_Allreduce(void)
{
    return 3;
}

int main(void)
{
    return PMPI_Allreduce();
}
