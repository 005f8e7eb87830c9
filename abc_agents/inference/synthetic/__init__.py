"""The default sampler, a synthetic likelihood. `sampler.py` joins the parts."""
