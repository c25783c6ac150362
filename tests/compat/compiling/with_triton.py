"""Compile a matrix product for a card that is not there. Arguments: CAPABILITY DTYPE."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def product(a, b, c):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + square, tl.dot(tl.load(a + square), tl.load(b + square)))


capability, dtype = sys.argv[1:]
signature = dict.fromkeys("abc", f"*{dtype.replace('float', 'fp')}")
target = GPUTarget("cuda", int(capability.replace(".", "")), 32)
triton.compile(triton.compiler.ASTSource(product, signature), target=target)
