"""The check's call of every public function, as functions of `[batch, height, width, channels]`.

Other arguments follow from the array's shape, so that any of its sizes may be symbolic. Results
start with the batch and end with the channels, but for those in `FLAT`.
"""

from jaxpool.check import cases


def _of_one_array(job):
    return lambda x: job.call(x, **job.others(x.shape))


CALLS = {case.name: _of_one_array(case.job) for case in cases.every_function()}
FLAT = {"roi_align-flat", "pack-unpack"}
