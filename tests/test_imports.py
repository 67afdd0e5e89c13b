"""The formulas import without the heavy libraries."""

import subprocess
import sys


def test_the_formulas_load_no_file_format_and_no_model_library():
    heavy = "{'h5py', 'pyarrow', 'flax', 'lightgbm', 'sklearn'}"
    code = f"import sys, jaxrl_offline.estimators.bandit; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
