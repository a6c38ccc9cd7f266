"""What Transformers, Accelerate and Lightning need of a hook. This imports none of them.

accelerate  the hooks of prepared models in save_state(), load_state() and log()
training    a hook where a framework evaluates, saves, resumes and logs
signals     a preemption, put off until all ranks can save together
alone       the hook of a job that has one process
"""
