"""Runs one shard of a plan on pytest-xdist workers, and journals what happens.

    supervisor          the caller's process: schedule, deadlines, journal; no code of the suite
      fork server       one for each visibility mask: imports once, forks, reaps and kills
        controller      xdist's controller, for the suite's hooks and for plugins such as pytest-cov
        gw0, gw1, ...   xdist's workers

A worker asks the supervisor for one test at a time, and its result is in the journal before the
answer is sent. So the supervisor always knows whom to blame, and no test waits in a busy worker.
"""
