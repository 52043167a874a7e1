"""How long commands take to start, and how a run fares on a busy machine.

python -m benchmarks.commands [starting] [sharing] [--quick]

Times are wall-clock, and the best of a few. Run it on an idle machine, with OMP_NUM_THREADS unset.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from .sections import main

MODEL = "import numpy as np\ndef sine(x): return np.sin(x[0]) * np.sin(x[1])\n"
STUDY = 'simulator = "model.py:sine"\ntarget = {}\n[domain]\na = [-3, 3]\nb = [-3, 3]\n'
STUDIES = {
    "certified": STUDY.format(0.1) + "[assume]\nlipschitz = 1\n",
    "estimated": STUDY.format(0.01),
}


def seconds(folder, *arguments):
    """Of one Python process."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def starting(quick):
    jobs = {"import torch": ["-c", "import torch"]}
    lines = ["--help", "status certified.toml", "status certified.db", "status estimated.toml"]
    lines += [f"predict {name}.toml points.csv" for name in STUDIES]
    lines += ["verify certified.toml", "report certified.toml"] * (not quick)
    jobs |= {line: ["-m", "adaptive_lip", *line.split()] for line in lines}
    script = "import adaptive_lip as al; al.load('certified.db').predict([0, 1])"
    jobs["al.load(...).predict(...)"] = ["-c", script]
    with TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODEL)
        Path(folder, "points.csv").write_text("a,b\n0,1\n1,2\n")
        for name, text in STUDIES.items():
            Path(folder, f"{name}.toml").write_text(text)
            seconds(folder, "-m", "adaptive_lip", "run", f"{name}.toml")
        rounds = [[seconds(folder, *job) for job in jobs.values()] for _ in range(3 - quick)]
    best = dict(zip(jobs, map(min, *rounds), strict=True))
    for name, taken in best.items():
        target = {"status": "at most 0.6", "predict": "at most 1.5"}.get(name.split()[0], "")
        print(f"  {name:<38} {taken:5.2f} s {taken / best['import torch']:5.2f} times   {target}")


def jobs(quick):
    """Runs of each kind, small and large. Importing torch first is the harder case."""
    import torch  # noqa: F401, I001
    import numpy as np

    import adaptive_lip as al

    def sine(x):
        return np.sin(x[0]) * np.sin(x[1])

    def loop(*assume, **options):
        return lambda: al.Loop(sine, square, *assume, rng=0, progress=False, **options).run()

    square, X = [(-3, 3)] * 2, np.random.default_rng(0).uniform(-3, 3, (50_000, 2))

    def large():
        model = al.GaussianProcess().fit(X, sine(X.T), domain=square)
        al.certify(model, X, sine(X.T), square, al.Lipschitz(1))

    return {
        "a loop under Lipschitz": loop(al.Lipschitz(1), target=0.1 if quick else 0.05),
        "a loop under Curvature": loop(al.Curvature(1), target=0.05 if quick else 0.01),
        "a loop with no assumption": loop(target=0.001),
    } | ({} if quick else {"a GP on 50,000 runs, fitted and certified": large})


def timed(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def sharing(quick):
    work = jobs(quick)
    idle = {name: min(timed(job), timed(job)) for name, job in work.items()}
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        for name, job in work.items():
            busy = timed(job)
            print(
                f"  {name:<42} idle {idle[name]:5.2f} s, beside two busy processes {busy:5.2f} s: "
                f"{busy / idle[name]:4.1f} times   at most 2.5"
            )
    finally:
        for process in others:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main(__doc__, starting, sharing)
