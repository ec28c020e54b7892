"""What can go wrong with a device."""

from viewsphere.errors import ViewsphereError


class DeviceError(ViewsphereError):
    """A device failed or refused. Closing and opening it again may help."""


class MissingSdkError(DeviceError):
    """The device's SDK is not installed; the message gives the install step."""


class DeviceTimeoutError(DeviceError):
    """A device did not answer in time."""


class PositionLostError(DeviceError):
    """The table was reset or raised an alarm, so its angle can no longer be trusted."""


class GarbledReplyError(DeviceError):
    """A reply makes no sense, as after noise on the cable."""
