"""The code that runs beside the model, locally or on NDIF.

NDIF receives these functions as source, so they use only torch, numpy, transformers and nnsight, define no
classes, and exchange plain lists, dicts and tensors. A job is a generator `function(model, rows, options)`
that yields `(row number, result)`. `engine/rows.py` describes the rows and the options.
"""
