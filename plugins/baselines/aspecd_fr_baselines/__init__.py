"""PFRNet, IVE, CSN, Multi-IVE and LEACE, as methods for aspecd-fr."""
