"""One Claude attempt: its prompt, tool loop and judge, and the calls that they make."""
