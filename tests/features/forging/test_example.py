import subprocess
import sys
from pathlib import Path

APP = Path(__file__).parents[3] / "examples" / "toolsmith" / "app.py"


def test_the_toolsmith_runs_with_no_key(tmp_path):
    done = subprocess.run([sys.executable, APP], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    said = done.stdout.splitlines()
    assert "Refused at the test gate" in said[0] and '"approved": true' in said[1]
    assert said[-3:] == [
        "promote: {'name': 'slugify', 'tier': 'agent'}",
        "second: Another Session -> another-session",
        "The source is in the store: False",
    ]
