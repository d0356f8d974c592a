"""Features that are built on the kernel, as capabilities of an agent. The kernel imports none."""
