"""TensorBoard's side of log_spec.lua: writes events.bin, or prints the scalars in a given folder."""

import pathlib
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_ndarray

if sys.argv[1:]:
    reader = EventAccumulator(sys.argv[1], size_guidance={"tensors": 0}).Reload()
    for tag in sorted(reader.Tags()["tensors"]):
        print(tag, *(f"{e.step}:{make_ndarray(e.tensor_proto):g}" for e in reader.Tensors(tag)))
else:
    values = [Summary.Value(tag="loss", simple_value=0.1), Summary.Value(tag="é" * 99, simple_value=-2)]
    with open(pathlib.Path(__file__).with_name("events.bin"), "wb") as file:
        for event in (
            Event(wall_time=1.5e9, file_version="brain.Event:2"),
            Event(wall_time=1.5e9, session_log=SessionLog(status=SessionLog.START)),
            Event(wall_time=1.5e9 + 0.25, step=300, summary=Summary(value=values)),
        ):
            RecordWriter(file).write(event.SerializeToString())
