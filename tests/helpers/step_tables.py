"""One clean table of steps, which tests spell in other ways."""

CLEAN = """episode,step,obs_0,obs_1,action,reward,terminal
7,0,0.5,-1.25,0.25,1.5,0
7,1,1.5,2.0,0.75,0.0,0
7,2,2.5,1234.5,-0.5,2.0,1
10,0,10.5,0.0,1.0,-3.0,0
10,1,11.5,0.125,0.5,4.0,0
"""
HEADER, *ROWS = CLEAN.splitlines()


def lines(*rows):
    return "\n".join(rows) + "\n"
