"""An operator who stops, retakes and knocks the parts at seeded moments, and the truth of each picture.

What happens is kept in files beside the rig, since captures are killed and cameras have their own processes.
"""

import hashlib
import json
import math
import re
from contextlib import suppress

import numpy as np

from viewsphere.acquisition.capture import CaptureStoppedError, progress_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.drivers.mock import cameras
from viewsphere.errors import InputError
from viewsphere.io.images import read_rgb

FUMBLES = ("stop", "stop at a prompt", "pause", "retake", "knock")
MOST_PROMPTS = 30


def append(file, record):
    with file.open("a") as lines:
        lines.write(json.dumps(record) + "\n")


def records(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def record_truth(rig):
    """Makes the simulated cameras note how the parts stood in each picture. For a forked process only."""
    render = cameras._MockCamera._render

    def noting(self, model, state, *more):
        rgb, _, jpeg = pixels = render(self, model, state, *more)
        name = hashlib.sha1(jpeg or np.ascontiguousarray(rgb)).hexdigest()
        append(rig.folder / f"truth-{name}", [state.flipped, *state.nudge])
        return pixels

    cameras._MockCamera._render = noting


class Truth:
    def __init__(self, rig, out):
        self.rig, self.out = rig, out
        self.views = Recording.open(out).views() if (out / "recording.json").exists() else {}

    def state(self, frame):
        file = self.out / frame.rgb
        name = hashlib.sha1(file.read_bytes() if ".jpg" in frame.rgb else read_rgb(file)).hexdigest()
        return records(self.rig.folder / f"truth-{name}")[0]

    def place(self, flipped):
        """Where the views that count show the part, if any do."""
        views = (view for view in self.views.values() if view.flipped == flipped)
        return next((tuple(self.state(frame)[1:]) for view in views for frame in view.frames.values()), None)

    def check(self, counted_before):
        """Every view that counts is true, none is lost, and no retake is forgotten. Returns their numbers."""
        places = {side: self.place(side) for side in (False, True)}
        for view in self.views.values():
            for frame in view.frames.values():
                assert self.state(frame) == [view.flipped, *places[view.flipped]], f"{frame.rgb} is wrong"
        progress = progress_of(self.out)
        assert counted_before <= self.views.keys() == (progress.counted if progress else set())
        for number, old in records(self.rig.folder / "retakes"):
            fresh = number in self.views and str(self.views[number].frames) != old
            assert fresh or number in progress.to_retake, f"the retake of view {number} is forgotten"
        return set(self.views)


class Fumbler:
    """Does each of its `fumbles` at its moment. Moments count the prompts, or the events, of all starts."""

    def __init__(self, rig, out, chance, fumbles):
        self.rig, self.out, self.chance, self.fumbles = rig, out, chance, fumbles
        self.lab = rig.context().simulation

    @staticmethod
    def deal(chance):
        kinds = chance.choices(FUMBLES, weights=(1, 3, 1, 3, 3), k=chance.randint(2, 4))
        return [(kind, chance.randrange(4 if "prompt" in kind else 14)) for kind in kinds]

    @staticmethod
    def done(rig):
        return records(rig.folder / "fumbled")

    def run(self, make_session):
        """A capture that ends with fumbles in hand goes on with a retake, as a later command would."""
        self.session = make_session(operator=self.answer, listener=self.hear)
        if self.chance.random() < 0.5:
            self.put_back()
        self.session.run()
        if ("retake" in dict(self.fumbles)) and "late retake" not in self.done(self.rig):
            append(self.rig.folder / "fumbled", "late retake")
            self.session = make_session(operator=self.answer, listener=self.hear)
            choices = sorted(progress_of(self.out).retakeable)
            self.session.retake(self.chance.choice([choices[0], self.chance.choice(choices)]))
            if self.chance.random() < 0.4:
                self.knock()
            self.session.run()

    def due(self, clock, at_prompts):
        now = len(records(self.rig.folder / clock))
        append(self.rig.folder / clock, 0)
        kinds = [kind for kind, moment in self.fumbles if moment == now and ("prompt" in kind) == at_prompts]
        for kind in kinds:
            append(self.rig.folder / "fumbled", kind)
        return kinds

    def hear(self, event):
        for kind in self.due("events", at_prompts=False):
            if kind == "stop":
                self.session.stop()
            elif kind == "pause":
                self.pause()
            elif kind == "knock":
                self.knock()
            elif stored := sorted(self.session.stored):
                self.retake(self.chance.choice(stored))

    def pause(self):
        """While the capture holds, someone knocks the part or puts it back."""
        session = self.session

        def hold():
            del session.hold
            self.chance.choice([self.knock, self.put_back])()
            session.resume()
            session.hold()
            return True

        session.pause()
        session.hold = hold

    def answer(self, request):
        assert len(records(self.rig.folder / "prompts")) < MOST_PROMPTS, request.message
        if "is full" in request.message:
            raise CaptureStoppedError(request.message)
        moved = "parts have moved" in request.message
        stop = bool(self.due("prompts", at_prompts=True))
        if moved and not (stop and self.chance.random() < 0.5):
            append(self.rig.folder / "fumbled", "noticed")
            if self.lab.state().flipped and not self.session.progress.turned:
                self.give_up_retakes(request.message)
            elif not self.put_back() and (hint := re.search(r"retake view (\d+)", request.message)):
                self.session.retake(int(hint[1]))
        if stop:
            if "Turn the object" in request.message and self.chance.random() < 0.5:
                self.lab.flip(True)
            raise CaptureStoppedError(request.message)

    def retake(self, number):
        before = Recording.open(self.out).views().get(number)
        with suppress(InputError):
            self.session.retake(number)
            append(self.rig.folder / "retakes", [number, str(before and before.frames)])

    def give_up_retakes(self, message):
        """The object was turned over before these upright views were marked."""
        numbers = [int(number) for number in re.search(r"--keep ([\d,]+)", message)[1].split(",")]
        (self.rig.folder / "retakes").unlink(missing_ok=True)
        for number in numbers:
            self.session.keep(number)

    def knock(self):
        """Always to one side, since a part that comes back by itself between two checks cannot be noticed."""
        way, length = math.radians(self.chance.uniform(-50, 50)), self.chance.uniform(8, 12)
        self.lab.nudge(length * math.cos(way), length * math.sin(way))

    def put_back(self):
        """Tells whether the part had to be moved."""
        state = self.lab.state()
        place = Truth(self.rig, self.out).place(state.flipped) or state.nudge
        self.lab.update(nudge=place)
        return place != state.nudge
