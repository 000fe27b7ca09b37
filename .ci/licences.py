"""Fails unless every crate in Cargo.lock may be shipped in an MIT-licensed binary, with no duty but attribution."""

import json
import subprocess
import sys

from license_expression import Licensing

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}


def is_allowed(expression: str | None) -> bool:
    """
    >>> [is_allowed(terms) for terms in ["MIT OR GPL-3.0", "MIT/Apache-2.0", "Apache-2.0 WITH LLVM-exception"]]
    [True, True, True]
    >>> [is_allowed(terms) for terms in ["GPL-3.0", "(MIT OR ISC) AND MPL-2.0", "MIT WITH Anything", None]]
    [False, False, False, False]
    """
    if not expression:
        return False
    licensing = Licensing()
    # Older crates write `/` for `OR`.
    terms = licensing.parse(expression.replace("/", " OR "))
    verdicts = {term: licensing.TRUE if str(term) in ALLOWED else licensing.FALSE for term in terms.symbols}
    return terms.subs(verdicts, simplify=True) == licensing.TRUE


if __name__ == "__main__":
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--locked", "--all-features"])
    crates = json.loads(metadata)["packages"]
    refused = [crate for crate in crates if not is_allowed(crate["license"])]
    for crate in refused:
        print(f"{crate['name']} {crate['version']} is under {crate['license'] or 'no licence that it names'}")
    print(f"{len(crates) - len(refused)} of {len(crates)} crates have a licence that .ci/licences.py allows")
    sys.exit(bool(refused))
