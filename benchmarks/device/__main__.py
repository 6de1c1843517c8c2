from absl import app

from benchmarks.device.command import define_flags, main

if __name__ == "__main__":
    define_flags()
    app.run(main)
