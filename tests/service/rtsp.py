"""A real RTSP server on loopback, a camera that publishes the clock scene to it, and a faulty link to its clients."""

import contextlib
import re
import shutil
import socket
import subprocess
import threading
import time

import av

from tests.service import clock_scene, transports
from tests.service.harness import get_free_endpoint, get_free_udp_port, wait_until

MEDIAMTX = shutil.which("mediamtx")


class RtspCamera:
    """`url` leads through the faulty link, which carries RTP over TCP or UDP. Attributes control the faults."""

    def __init__(self, directory):
        self.capture_rate = 1.0  # scene seconds published per second: below 1, the camera's backlog grows
        self.link_speed = None  # stream seconds carried per second
        self.drop_packet = lambda: False
        self.delay_s, self.connection_count, self._is_closed = 0.0, 0, False
        self._port, udp_port = int(get_free_endpoint().rpartition(":")[2]), get_free_udp_port()
        (config := directory / "mediamtx.yml").write_text(
            f"rtspAddress: 127.0.0.1:{self._port}\nrtspTransports: [tcp, udp]\n"
            f"rtpAddress: 127.0.0.1:{udp_port}\nrtcpAddress: 127.0.0.1:{udp_port + 1}\n"
            "rtmp: false\nhls: false\nwebrtc: false\nsrt: false\npaths:\n  camera:\n"
        )
        self._server = subprocess.Popen([MEDIAMTX, config], cwd=directory, stdout=subprocess.DEVNULL)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"rtsp://127.0.0.1:{self._listener.getsockname()[1]}/camera"
        self._publisher = threading.Thread(target=self._publish_frames, daemon=True)
        self._publisher.start()
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def close(self):
        self._is_closed = True
        self._publisher.join()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._server.kill()
        self._server.wait()

    def _connect_to_server(self):
        with contextlib.suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", self._port))

    def _publish_frames(self):
        wait_until(self._connect_to_server).close()
        with av.open(f"rtsp://127.0.0.1:{self._port}/camera", "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
            stream = output.add_stream("libx264", transports.FPS, transports.LIVE_OPTIONS)
            transports.configure_live_encoder(stream.codec_context)
            output.start_encoding()
            start_s = time.monotonic()
            while not self._is_closed:
                time.sleep(1 / transports.FPS)
                self.delay_s = max(self.delay_s + (1 - self.capture_rate) / transports.FPS, 0)
                time_s = time.monotonic() - self.delay_s
                image = clock_scene.render_scene(clock_scene.get_roll_deg_at(time_s))
                output.mux(stream.encode(transports.build_live_frame(image, time_s - start_s)))

    def _accept_clients(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._forward_media, args=[self._listener.accept()[0]], daemon=True).start()

    def _start_udp_relay(self, client_port_match):
        """Return the port that replaces the client's RTP port in a SETUP request."""

        def forward_datagrams():
            with relay, contextlib.suppress(OSError):
                while data := relay.recv(65_536):
                    if not self.drop_packet():
                        relay.sendto(data, ("127.0.0.1", int(client_port_match[0])))

        relay = socket.socket(type=socket.SOCK_DGRAM)
        relay.bind(("127.0.0.1", 0))
        relay.settimeout(10)
        threading.Thread(target=forward_datagrams, daemon=True).start()
        return b"%d" % relay.getsockname()[1]

    def _forward_media(self, client):
        def forward_requests():
            with contextlib.suppress(OSError):
                while data := client.recv(65_536):
                    server.sendall(re.sub(rb"(?<=client_port=)\d+", self._start_udp_relay, data))

        self.connection_count += 1
        with contextlib.suppress(OSError), client, wait_until(self._connect_to_server) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=forward_requests, daemon=True).start()
            reader = server.makefile("rb")
            while data := reader.read(1):
                if data == b"$":  # then the channel, the length and an RTP or RTCP packet
                    data += (header := reader.read(3)) + reader.read(int.from_bytes(header[1:]))
                    if header[0] == 0 and self.drop_packet():
                        continue
                    if self.link_speed and header[0] == 0 and data[5] & 0x80:  # the last packet of a frame
                        time.sleep(1 / transports.FPS / self.link_speed)
                client.sendall(data)
