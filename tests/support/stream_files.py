"""Videos and bags as cameras and recorders write them, and pictures to put in them."""

import json
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

EPOCH = 1_700_000_000


@cache
def _wall(seed):
    cells = np.random.default_rng(seed).integers(30, 226, (12, 300, 3), np.uint8)
    return cv2.GaussianBlur(cells.repeat(20, 0).repeat(20, 1), (0, 0), 0.7)


def panned(left, size=(160, 120), seed=0):
    """A wall of coloured tiles, seen from `left` pixels along it."""
    return _wall(seed)[: size[1], left : left + size[0]].copy()


def smeared(picture, length, degrees=0):
    """The picture as a camera takes it that moves by `length` pixels meanwhile."""
    kernel = np.zeros((length | 1,) * 2, np.float32)
    kernel[length // 2] = 1
    kernel = cv2.warpAffine(kernel, cv2.getRotationMatrix2D((length // 2,) * 2, degrees, 1), kernel.shape)
    return cv2.filter2D(picture, -1, kernel / kernel.sum())


def write_video(
    path, pictures, codec="libx264", pixels="yuv420p", *, times=None, turn=0, colour=None, **options
):
    """`turn` is the rotation tag in degrees anticlockwise. `colour` is a colour space and a range."""
    with av.open(
        str(path), "w", options={"movflags": "faststart"} if Path(path).suffix == ".mp4" else {}
    ) as file:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        usual = {"ffv1": {}, "libvpx-vp9": {"crf": "18"}}.get(codec, {"preset": "veryfast", "crf": "18"})
        stream = file.add_stream(codec, 30, options={**usual, **quiet, **options})
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number, picture in enumerate(pictures):
            space, extent = colour or (None, None)
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(
                format=pixels, dst_colorspace=space, dst_color_range=extent
            )
            if not number:
                coder = stream.codec_context
                coder.width, coder.height, coder.pix_fmt = frame.width, frame.height, pixels
                if colour:
                    stream.codec_context.colorspace = frame.colorspace
                    stream.codec_context.color_range = frame.color_range
                if turn:
                    stream.set_display_rotation(turn)
            frame.pts = number if times is None else round(1000 * times[number])
            frame.time_base = Fraction(1, 30 if times is None else 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@cache
def _types(is_ros1):
    types = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    if is_ros1:
        types.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
    return types


class BagWriter:
    """A ROS 1 bag if the path ends in .bag, and else a ROS 2 folder. Times are seconds after `EPOCH`."""

    def __init__(self, path, storage="MCAP"):
        self._is_ros1 = Path(path).suffix == ".bag"
        self._types, self._connections = _types(self._is_ros1), {}
        plugin = rosbag2.StoragePlugin[storage]
        self._writer = (
            rosbag1.Writer(path) if self._is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)
        )

    def __enter__(self):
        self._writer.open()
        return self

    def __exit__(self, *error):
        self._writer.close()

    def make(self, kind, *fields):
        package, name = kind.split("/")
        return self._types.types[f"{package}/msg/{name}"](*fields)

    def header(self, time, frame):
        """A time of None gives the stamp 0."""
        stamp = (0, 0) if time is None else divmod(EPOCH * 10**9 + round(time * 1e9), 10**9)
        return self.make(
            "std_msgs/Header", *[0] * self._is_ros1, self.make("builtin_interfaces/Time", *stamp), frame
        )

    def write(self, topic, message, recorded=0, extra=b""):
        kind = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, kind, typestore=self._types)
        data = (self._types.serialize_ros1 if self._is_ros1 else self._types.serialize_cdr)(message, kind)
        self._writer.write(
            self._connections[topic], EPOCH * 10**9 + round(recorded * 1e9), bytes(data) + extra
        )

    def image(self, topic, values, encoding, time=0, *, recorded=None, frame="optical", padding=0, extra=b""):
        height, width = values.shape[:2]
        rows = np.pad(np.ascontiguousarray(values).view(np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
        fields = height, width, encoding, values.dtype.byteorder == ">", rows.shape[1], rows.ravel()
        message = self.make("sensor_msgs/Image", self.header(time, frame), *fields)
        self.write(topic, message, time if recorded is None else recorded, extra)

    def compressed(self, topic, data, form, time=0, *, recorded=None, frame="optical"):
        fields = self.header(time, frame), form, np.frombuffer(data, np.uint8)
        self.write(
            topic, self.make("sensor_msgs/CompressedImage", *fields), time if recorded is None else recorded
        )

    def info(
        self, topic, camera, *, frame="optical", rectified=None, model="plumb_bob", binning=0, baseline=0
    ):
        P = np.column_stack([(rectified or camera).K, (-baseline * (rectified or camera).fx, 0, 0)])
        arrays = (np.array(each, float).ravel() for each in (camera.distortion, camera.K, np.eye(3), P))
        whole = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = camera.height, camera.width, model, *arrays, binning, binning, whole
        self.write(topic, self.make("sensor_msgs/CameraInfo", self.header(0, frame), *fields))

    def rigid(self, metres, quaternion=(0, 0, 0, 1)):
        parts = (
            self.make("geometry_msgs/Vector3", *metres),
            self.make("geometry_msgs/Quaternion", *quaternion),
        )
        return self.make("geometry_msgs/Transform", *parts)

    def transform(self, parent, child, metres, quaternion=(0, 0, 0, 1), topic="/tf_static"):
        fields = self.header(0, parent), child, self.rigid(metres, quaternion)
        self.write(
            topic, self.make("tf2_msgs/TFMessage", [self.make("geometry_msgs/TransformStamped", *fields)])
        )


def write_kinect(path, calibration, pictures, depths):
    """The tracks, tags and attachment that k4arecorder writes. An image that is None is lost."""
    with av.open(str(path), "w", options={"allow_raw_vfw": "1"}) as file:
        file.metadata["K4A_START_OFFSET_NS"] = "2000000000"
        file.add_attachment("calibration.json", "application/octet-stream", calibration.encode())
        tracks = []
        for title, codec, pixels, images in (
            ("COLOR", "mjpeg", "yuvj420p", pictures),
            ("DEPTH", "rawvideo", "gray16be", depths),
        ):
            track = file.add_stream(codec, 30)
            coder = track.codec_context
            track.metadata["title"], coder.pix_fmt, (coder.height, coder.width) = (
                title,
                pixels,
                images[0].shape[:2],
            )
            if codec == "rawvideo":
                track.codec_context.codec_tag = "b16g"
            tracks.append(track)
        for number, images in enumerate(zip(pictures, depths, strict=True)):
            for track, image in zip(tracks, images, strict=True):
                if image is not None:
                    data = (
                        image.astype(">u2") if image.ndim == 2 else cv2.imencode(".jpg", image[..., ::-1])[1]
                    )
                    packet = av.Packet(data.tobytes())
                    packet.stream, packet.pts, packet.dts, packet.time_base = (
                        track,
                        number,
                        number,
                        Fraction(1, 30),
                    )
                    file.mux(packet)
    return path


def kinect_calibration():
    """Two pinhole lenses, 32 mm apart, in the form of a device's calibration.json."""

    def camera(place, height, focal, metres):
        return {
            "Location": f"CALIBRATION_CameraLocation{place}", "SensorWidth": 1024, "SensorHeight": height,
            "Intrinsics": {"ModelParameters": [0.5, 0.5, focal, focal * 1024 / height, *[0] * 10]},
            "Rt": {"Rotation": np.eye(3).ravel().tolist(), "Translation": [metres, 0, 0]},
        }  # fmt: skip

    cameras = [camera("D0", 1024, 0.5, 0), camera("PV0", 768, 1, -0.032)]
    return json.dumps({"CalibrationInformation": {"Cameras": cameras}})
