"""An imitation of a ComXim table, written from the programs that drive real ones."""

import math
import re

from viewsphere.drivers.mock.grbl.board import ImitationBoard, Waiting

_SPEED, _ACCELERATION, _RESOLUTION = 10.0, 60.0, 0.1


class ImitationComxim(ImitationBoard):
    line_end = terminators = ";"

    def _boot(self) -> Waiting[None]:
        turning = False
        while True:
            if turning and not self.motors.moving(self._time):
                self._say("CR+EVENT=TB_PAUSE", "CR+EVENT=TB_END")
                turning = False
            line = self._take_line()
            if line is None:
                yield self.motors.counted.end_time if turning else math.inf
            elif line == "CT+SETSTOP()":
                self.motors.halt(self._time)
                turning = False
                self._say("#CR+OK")
            elif (turn := re.fullmatch(r"CT\+TRUNSINGLE\(([01]),(\d+\.?\d*)\)", line)) and not turning:
                degrees = round(float(turn[2]) / _RESOLUTION) * _RESOLUTION * (-1 if turn[1] == "1" else 1)
                target = self.motors.counted.at(self._time)[0] + degrees
                self.motors.move(self._time, (target, 0.0, 0.0), _SPEED, _ACCELERATION)
                turning = True
                self._say("CR+OK")
            else:
                self._say("CR+ERR")
