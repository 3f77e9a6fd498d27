"""The compiler: a segment of a program becomes one vectorised loop nest, through LLVM."""
