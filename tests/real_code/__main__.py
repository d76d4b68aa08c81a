"""Checks layers of five libraries, and prints the findings and the table of docs/real-code.md.

CI does not run this. Install the libraries into an environment that already has torch, and a
torchvision built for that torch, which timm imports. pip then leaves both alone:

    pip install transformers==5.27.1 timm==1.0.32 kornia==0.9.2 x-transformers==2.35.4 \\
        rotary-embedding-torch==0.9.2 diffusers==0.44.0 monai==1.6.2 torch_geometric==2.8.1 scipy
    python -m tests.real_code [--seed N] [--slow] [LIBRARY...]
    python -m tests.real_code.reproductions
"""

import importlib.metadata

import click

import modtests
from modtests.engine.building.factories import declared_name
from tests.real_code.layers import LIBRARIES


@click.command()
@click.argument("libraries", nargs=-1, type=click.Choice(list(LIBRARIES)))
@click.option("--seed", default=0)
@click.option("--slow", is_flag=True, help="Add the compile check.")
def main(libraries, seed, slow):
    rows = ["| Library | Layer | Failures | Advisories |", "|---|---|---|---|"]
    for library in libraries or LIBRARIES:
        release = f"{library} {importlib.metadata.version(library)}"
        for case in LIBRARIES[library]():
            report = modtests.check(case, seed=seed, checks="*" if slow else ())
            for finding in report.failures + report.advisories:
                print(finding, end="\n\n", flush=True)
            found = (names(report.failures), names(report.advisories))
            rows.append(f"| {' | '.join((release, declared_name(case), *found))} |")
    print(*rows, sep="\n")


def names(findings):
    return ", ".join(f"`{finding.check}`" for finding in findings)


main()
