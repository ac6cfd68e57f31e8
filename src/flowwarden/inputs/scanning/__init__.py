"""The quickest way through text: kernels for cells that are spelled as machines spell them."""
