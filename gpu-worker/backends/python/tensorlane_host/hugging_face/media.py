"""Decodes the images and sound that callers send. Nothing in a file can make a decoder open another, or a URL."""

from __future__ import annotations

import base64
import io
import re
import wave
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..model import Array, Failure

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
# Above the largest photographs that phones take.
MAX_PIXELS = 2**28
# A processor brings the short side to its size, so a sliver would grow to gigabytes.
MAX_ASPECT_RATIO = 200
# FFmpeg's readers of whole files. Its others include playlists, which name further files.
CONTAINERS = "wav,w64,flac,mp3,ogg,matroska,webm,mov,mp4,aac,amr,aiff,caf,au,asf,wv,ac3,avi,mpeg,mpegts,flv"
MAX_AUDIO_SECONDS = 2 * 3600
# A tag or a cut at the end of a stream spoils a packet or two. More than this share is a broken file.
MAX_BAD_PACKETS = 0.02
DATA_URL = re.compile(rb"data:[^,]{0,200};base64,", re.IGNORECASE)

Image.MAX_IMAGE_PIXELS = None


def read_image(data: bytes, name: str = "image") -> Any:
    """In RGB, and turned as its EXIF says."""
    try:
        image = Image.open(io.BytesIO(without_data_url(data)), formats=IMAGE_FORMATS)
        width, height = image.size
        if width * height > MAX_PIXELS or max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            limits = f"{MAX_PIXELS} pixels, with one side at most {MAX_ASPECT_RATIO} times the other"
            raise Failure("invalid", f'Input "{name}" is {width} by {height} pixels, and may have {limits}.')
        return ImageOps.exif_transpose(image).convert("RGB")
    except Image.UnidentifiedImageError as error:
        raise refusal(name, data, f"is not an image in one of {', '.join(IMAGE_FORMATS)}.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise refusal(name, data, f"cannot be decoded: {error}.") from error


def open_media(data: bytes) -> Any:
    import av

    return av.open(io.BytesIO(without_data_url(data)), options={"format_whitelist": CONTAINERS})


def read_audio(data: bytes, rate: int) -> Array:
    """The first audio stream in one channel of float32, as `ffmpeg -ac 1 -ar RATE -f f32le` gives it."""
    import av

    parts: list[Array] = []
    samples = packets = bad_packets = 0
    resampler, resampled_kind = None, None
    try:
        with open_media(data) as container:
            if not container.streams.audio:
                raise refusal("audio", data, "has no sound track.")
            for packet in container.demux(container.streams.audio[0]):
                packets += 1
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    bad_packets += 1
                    continue
                for frame in frames:
                    # Recordings that were joined may change their rate or channels on the way.
                    kind = (frame.format.name, frame.layout.name, frame.rate)
                    if resampler is None or kind != resampled_kind:
                        parts += resampled(resampler, None)
                        resampler, resampled_kind = av.AudioResampler("flt", "mono", rate), kind
                    parts += resampled(resampler, frame)
                    samples += frame.samples * rate // frame.rate
                if samples > MAX_AUDIO_SECONDS * rate:
                    raise refusal("audio", data, f"is longer than {MAX_AUDIO_SECONDS} seconds. Send it in parts.")
            parts += resampled(resampler, None)
    except (av.FFmpegError, ValueError) as error:
        raise refusal("audio", data, "is not a sound file, such as WAV, FLAC, MP3, Ogg, WebM or M4A.") from error
    if bad_packets > max(2, MAX_BAD_PACKETS * packets):
        raise refusal("audio", data, f"is damaged: {bad_packets} of its {packets} packets cannot be decoded.")
    if not parts:
        raise refusal("audio", data, "holds no sound.")
    return np.concatenate(parts)


def resampled(resampler: Any, frame: Any) -> list[Array]:
    """With no frame, what the resampler still holds."""
    return [each.to_ndarray()[0] for each in resampler.resample(frame)] if resampler else []


def without_data_url(data: bytes) -> bytes:
    """The file in a base64 `data:` URL, as browsers write one. Other bytes are the file itself."""
    head = DATA_URL.match(data)
    return base64.b64decode(data[head.end() :] + b"==") if head else data


def refusal(name: str, data: bytes, problem: str) -> Failure:
    remedy = ""
    if re.match(rb"(https?|s3|file)://", data, re.IGNORECASE):
        remedy = " It is a URL, and none is fetched: send the file itself."
    elif re.fullmatch(rb"[\w+/=.~-]+", data[:64]):
        remedy = ' In JSON, send a file as {"b64": "..."}.'
    return Failure("invalid", f'Input "{name}" {problem}{remedy}')


def png_of(image: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def wav_of(samples: Any, rate: int) -> bytes:
    """`samples` are from -1 to 1, with any channels in the shorter dimension."""
    frames = np.atleast_2d(np.squeeze(samples))
    frames = frames.T if frames.shape[0] < frames.shape[1] else frames
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((frames.shape[1], 2, rate, 0, "NONE", ""))
        writer.writeframes((np.clip(frames, -1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def sample_image(width: int, height: int) -> bytes:
    """A colour gradient."""
    rows, columns = np.mgrid[:height, :width]
    pixels = np.dstack([columns * 255 // width, rows * 255 // height, np.full_like(rows, width * 4)])
    return png_of(Image.fromarray(pixels.astype(np.uint8)))


def sample_audio() -> bytes:
    """A quarter of a second of silence."""
    return wav_of(np.zeros(2000), 8000)
