/* Writes a batch's worklist and launches it. Without free pages, that takes a launch for each
 * stage, or more if the parameters cannot hold one. */
#ifndef GW_CODELETS_CUDA_WRITER_CUH
#define GW_CODELETS_CUDA_WRITER_CUH

#include "codelets/cuda/worklist.cuh"

namespace gw
{

class worklist_writer
{
  public:
    worklist_writer(const gw_cuda_queue *on, kernel, size_t tasks, size_t ops, bool has_stages);

    /* Stages must not descend. The pieces of one chain come in a row. */
    void add(int stage, const op *chain, size_t ops, const piece &, size_t span, size_t items);

    /* Returns the first error. */
    int finish();

  private:
    void begin(task *room, size_t bytes, int *count);
    void page_out(const gw_cuda_pages &, int first_page, size_t bytes);
    void launch();

    sequence launches;
    kernel by;
    worklist list = {};

    task *front; /* the next task; ops fill the room from its end */
    op *back;
    int *tasks;
    const op *last_chain;
    int last_stage = 0;
    size_t tickets = 0, after = 0;
};

} // namespace gw

#endif
