"""Provider exports compared with recorded calls, and the letters that ask for money back.

`compare` runs a reconciliation: `exports` reads the files, which `fetch` may have saved, and `judging` gives each line
of the `model` its verdict. `standing` weighs those against credits and earlier imports, and `results` stores them.
`claim` collects what to ask for, from those lines or from a receipt's `losses`, and `letter` writes it.
"""
