# GALAXY with every loss: what the other files in this folder are compared with.
gate: true
