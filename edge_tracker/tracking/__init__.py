"""Track state machines. They work on numbers only: no pixels, network or clock."""
