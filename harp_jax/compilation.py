"""How the package compiles its outermost functions."""

import functools

import jax

# XLA's CPU backend hands reductions to the YNNPACK library, which is several times slower than
# XLA's own loops on short leading axes, such as a pair's tunnels or a tunnel's links. This leaves
# it only the matrix products. Other backends ignore the option.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

# JAX accepts compiler options only on an outermost `jit`, so the pure functions carry none.
outer_jit = functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
