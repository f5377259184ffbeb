"""Run a step as machine code, through Numba.

symbols     arrays that note down what is done to them, as statements
lowering    runs each operation's forward function, and the optimiser's update, on those
fusion      gathers statements into loops
loops, products     write the Python source of the kernels, with the help of `intrinsics`
cache       compiles that source, once
program     lays memory out and lists the kernel calls, which `runtime` then makes
weights     lets a program update the parameters in place
"""
