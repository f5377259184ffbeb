"""Run a graph as machine code, through LLVM.

symbols, script     arrays without values, which note down what is done to them as statements
lowering            runs each operation's forward function, and the optimiser's update, on those
fusion              gathers statements into loops
loops, products, rows   cut each loop or product into a part for each core, and pick its kernels
kernels/            generate the kernels, for the vectors of a `target`
schedule, memory    order the parts so that cores seldom wait, and give the buffers their places
plan                does all that for a step, with no weights or data
machine, threads    link the result, and run it
program, repeating  what a step calls, for one step or for many
"""
