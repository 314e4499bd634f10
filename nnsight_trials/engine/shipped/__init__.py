"""The code that runs beside the model, locally or on NDIF.

NDIF receives these functions as source, so they use only torch, numpy, transformers and nnsight, define no
classes, and exchange plain lists, dicts and tensors. A job is a generator `function(model, rows, options)`
that yields `(row number, result)`. A row is one computation:

    ids        the prompt's tokens
    layer      the block whose output is edited
    edits      (positions, direction, scale, through_reply), with `options["directions"][direction]` a vector
    stems      continuations of the prompt after which to read the next token; the first is ()
    picks      (stem number, token) pairs whose log-probabilities come back
    reference  the clean prompt that the KL is measured from
    seed       for sampling
"""
