"""Functions of other libraries whose call shows that a test's work goes out of a tracer's sight."""

# By the end of a file's path: how the qualified names of those functions start.

COMPILING = {
    "torch/_dynamo/eval_frame.py": ("_TorchDynamoContext.__call__",),
    "torch/_dynamo/symbolic_convert.py": ("InstructionTranslator.__init__",),
    "torch/jit/_script.py": ("_script_impl",),
    "torch/jit/_recursive.py": ("create_script_module",),
    "triton/runtime/jit.py": ("JITFunction.run",),
    "numba/core/dispatcher.py": ("Dispatcher.compile",),
}

# Python audits neither the start of these processes, nor the use of a pool that is already there.
DELEGATING = {
    "multiprocessing/process.py": ("BaseProcess.start",),
    "multiprocessing/pool.py": ("Pool._check_running",),
    "multiprocessing/managers.py": ("BaseProxy._callmethod",),
    "concurrent/futures/process.py": ("ProcessPoolExecutor.submit",),
    "loky/process_executor.py": ("ProcessPoolExecutor.submit",),
}
