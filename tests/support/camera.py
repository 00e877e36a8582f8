"""An RTSP camera on the loopback address, which streams H.264 and requires a password."""

import base64
import itertools
import math
import re
import socketserver
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np

PASSWORD = "hunter2"
MAX_SHIFT, SHIFT_PER_SECOND = 40, 30
BOX = "40,30,24,20"

_SESSION_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=control:video\r\n"
)


def create_indexed_frame(frame_index, shift=0):
    """Return a target, `shift` pixels right of BOX, above `frame_index` in binary."""
    frame = np.full((96, 160, 3), 110, np.uint8)
    cv2.ellipse(frame, (52 + shift, 40), (12, 10), 0, 0, 360, (30, 30, 220), -1)
    frame[80:] = np.repeat([255 * (frame_index >> bit & 1) for bit in range(16)], 10)[:, None]
    return frame


def decode_frame_index(frame):
    return sum(int(frame[88, 10 * bit + 5, 1] > 127) << bit for bit in range(16))


class RtspCamera(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, fps=50):
        super().__init__(("127.0.0.1", 0), _SessionHandler)
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.server_address[1]}/live"
        self.frame_count, self.session_count, self.is_online = 0, 0, True
        self.fps, self._movement_time = fps, math.inf
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def start_moving(self):
        self._movement_time = time.monotonic()

    def get_shift(self):
        seconds = max(time.monotonic() - self._movement_time, 0)
        return round(min(SHIFT_PER_SECOND * seconds, MAX_SHIFT))

    def stop(self):
        self.is_online = False
        self.shutdown()
        self.server_close()


class _SessionHandler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while self.server.is_online and (method := self._handle_request()):
                if method == "PLAY":
                    self.server.session_count += 1
                    return self._stream_frames()
        return None

    def _handle_request(self):
        request = b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode()
        if not request:
            return None
        method, status, body = request.split()[0], "200 OK", ""
        headers = {"CSeq": re.search(r"CSeq: (\d+)", request)[1], "Session": "1"}
        if base64.b64encode(f"admin:{PASSWORD}".encode()).decode() not in request:
            method, status = "UNAUTHORISED", "401 Unauthorized"
            headers["WWW-Authenticate"] = 'Basic realm="camera"'
        elif method == "DESCRIBE":
            body = _SESSION_DESCRIPTION
            headers |= {"Content-Type": "application/sdp", "Content-Length": len(body)}
        elif method == "SETUP" and "TCP" in request:
            headers["Transport"] = "RTP/AVP/TCP;unicast;interleaved=0-1"
        elif method == "SETUP":
            status = "461 Unsupported Transport"
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"RTSP/1.0 {status}\r\n{lines}\r\n{body}".encode())
        return method

    def _stream_frames(self):
        fps = self.server.fps
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 160, 96, "yuv420p"
        encoder.time_base, encoder.gop_size, encoder.thread_count = Fraction(1, fps), 10, 1
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency"}
        sequence_numbers = itertools.count()
        for index in itertools.takewhile(lambda _: self.server.is_online, itertools.count()):
            frame = av.VideoFrame.from_ndarray(
                create_indexed_frame(self.server.frame_count, self.server.get_shift()), "bgr24"
            )
            frame.pts = index
            nal_units = re.split(b"\0?\0\0\1", b"".join(map(bytes, encoder.encode(frame))))[1:]
            for unit in nal_units:
                marker, timestamp = 0x80 * (unit is nal_units[-1]), index * 90000 // fps
                packet = (
                    struct.pack(">BBHII", 0x80, 96 | marker, next(sequence_numbers), timestamp, 1)
                    + unit
                )
                self.wfile.write(b"$\0" + struct.pack(">H", len(packet)) + packet)
            self.server.frame_count += 1
            time.sleep(1 / fps)
