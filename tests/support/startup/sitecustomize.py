"""Each Python that the tests start runs this first, since economy.py puts its folder on PYTHONPATH."""

import gc

# Importing Ray or PyTorch sets off one collection of the whole heap after another, and none finds anything.
# Young garbage is collected as often as ever.
young, middle, _ = gc.get_threshold()
gc.set_threshold(young, middle, 1000)
