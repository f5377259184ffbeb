"""Turn a training step into one program, and run that instead of the graph.

tape      follows the loss function on every call, without computing
graph     adds the backward pass, from the same rules as ever, and prunes the result
python    writes the graph as straight-line NumPy
native/   writes it as machine code, through LLVM
weights   lets machine code update the parameters in place
worth     counts the work, to tell when compiling pays
step      decides on each call between a program and the eager engine
"""

from tinygrad_ann.compiler.step import Step, compile

__all__ = ["Step", "compile"]
