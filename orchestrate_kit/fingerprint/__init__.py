"""Finds out what some work read, and whether that is still as it was.

Theory of operation

A task's fingerprint is known before its work starts, but some inputs are known only afterwards: the files that a
function opened, the folders that it listed, the environment variables and libraries that it used. So these are stored
with the output, each with a hash, and the output is reused only while they all still hold.

While the work runs, `hooks.py` notes its *accesses*, wherever that is: in a thread, on a cluster's worker, or in a
Python program that a command started. Compiled code and other programs cannot be watched, so `mentions.py` and
`scripts.py` add the paths that such code is given. Back in the engine's process, `reads.py` turns accesses into
`Reads`, which leave out what is nobody's input and can be stored. Later it says how they differ from the present.
"""
