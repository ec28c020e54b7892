// An OpenNI2 plug-in with two cameras that behave as a Carmine does: mirrored by default, registration
// refused until a depth stream exists, and depth in tenths of a millimetre on request.
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#define XN_NEW(type, argument) new type(argument)
#define XN_DELETE(pointer) delete pointer
#include <Driver/OniDriverAPI.h>

using namespace oni::driver;
using namespace std::chrono;

const int EMITTER = 0x1080E007;
const auto TICK = milliseconds(10);
const auto START = steady_clock::now();

OniVideoMode colourModes[] = {{ONI_PIXEL_FORMAT_RGB888, 160, 120, 30}, {ONI_PIXEL_FORMAT_RGB888, 1280, 1024, 30}};
OniVideoMode depthModes[] = {{ONI_PIXEL_FORMAT_DEPTH_1_MM, 160, 120, 30},
                             {ONI_PIXEL_FORMAT_DEPTH_100_UM, 160, 120, 30},
                             {ONI_PIXEL_FORMAT_DEPTH_1_MM, 640, 480, 30}};
OniSensorInfo sensors[] = {{ONI_SENSOR_COLOR, 2, colourModes}, {ONI_SENSOR_DEPTH, 3, depthModes}};

struct Switches {
    std::atomic<bool> registered{false}, emitter{true};
};

template <class T> OniStatus give(const T& value, void* data, int* size) {
    std::memcpy(data, &value, *size = sizeof value);
    return ONI_STATUS_OK;
}

struct Stream : StreamBase {
    OniSensorType type;
    Switches& switches;
    OniVideoMode mode;
    std::atomic<int> mirrored{1}, automatic{1};
    std::atomic<bool> running{false};
    std::thread thread;

    Stream(OniSensorType type, Switches& switches)
        : type(type), switches(switches), mode(isColour() ? colourModes[0] : depthModes[0]) {}
    bool isColour() { return type == ONI_SENSOR_COLOR; }
    int stride() { return mode.resolutionX * (isColour() ? 3 : 2); }

    OniStatus start() override {
        running = true;
        thread = std::thread([this] {
            while (running) {
                long tick = (steady_clock::now() - START) / TICK + 1;
                std::this_thread::sleep_until(START + tick * TICK);
                send(tick);
            }
        });
        return ONI_STATUS_OK;
    }

    void stop() override {
        if (running.exchange(false)) thread.join();
    }

    void send(long tick) {
        OniFrame* frame = getServices().acquireFrame();
        frame->sensorType = type, frame->videoMode = mode, frame->stride = stride();
        frame->width = mode.resolutionX, frame->height = mode.resolutionY;
        frame->frameIndex = tick, frame->timestamp = tick * 33333, frame->croppingEnabled = false;
        int scale = (mode.pixelFormat == ONI_PIXEL_FORMAT_DEPTH_100_UM ? 10 : 1) * switches.emitter;
        int error = switches.registered ? 0 : 100, green = automatic;
        for (int y = 0, i = 0, flip = mirrored; y < frame->height; y++)
            for (int x = 0; x < frame->width; x++, i++) {
                bool left = (x < frame->width / 2) != flip;
                if (isColour())
                    ((OniRGB888Pixel*)frame->data)[i] = {uint8_t(200 * left), uint8_t(green), uint8_t(200 * !left)};
                else
                    ((uint16_t*)frame->data)[i] = y < frame->height / 4 ? 0 : ((left ? 600 : 800) + error) * scale;
            }
        raiseNewFrame(frame);
        getServices().releaseFrame(frame);
    }

    OniBool isPropertySupported(int id) override {
        return id == ONI_STREAM_PROPERTY_AUTO_EXPOSURE || id == ONI_STREAM_PROPERTY_AUTO_WHITE_BALANCE ? isColour() : id <= 7;
    }

    OniStatus getProperty(int id, void* data, int* size) override {
        switch (id) {
        case ONI_STREAM_PROPERTY_VIDEO_MODE: return give(mode, data, size);
        case ONI_STREAM_PROPERTY_MIRRORING: return give(int(mirrored), data, size);
        case ONI_STREAM_PROPERTY_STRIDE: return give(stride(), data, size);
        // For either stream, the PS1080 driver gives the depth lens's field of view.
        case ONI_STREAM_PROPERTY_HORIZONTAL_FOV: return give(1.0226f, data, size);
        case ONI_STREAM_PROPERTY_VERTICAL_FOV: return give(0.7966f, data, size);
        }
        return ONI_STATUS_NOT_SUPPORTED;
    }

    OniStatus setProperty(int id, const void* data, int) override {
        if (id == ONI_STREAM_PROPERTY_VIDEO_MODE) mode = *(OniVideoMode*)data;
        if (id == ONI_STREAM_PROPERTY_MIRRORING) mirrored = *(int*)data;
        if (id == ONI_STREAM_PROPERTY_AUTO_EXPOSURE) automatic = *(int*)data;
        return ONI_STATUS_OK;
    }
};

struct Device : DeviceBase {
    char serial[64] = {};
    bool hasDepthStream = false;
    Switches switches;

    Device(const char* uri) { std::strcpy(serial, uri + 4); }

    OniStatus getSensorInfoList(OniSensorInfo** list, int* count) override {
        *list = sensors, *count = 2;
        return ONI_STATUS_OK;
    }

    StreamBase* createStream(OniSensorType type) override {
        hasDepthStream |= type == ONI_SENSOR_DEPTH;
        return new Stream(type, switches);
    }

    void destroyStream(StreamBase* stream) override {
        stream->stop();
        delete stream;
    }

    OniStatus getProperty(int id, void* data, int* size) override {
        return id == ONI_DEVICE_PROPERTY_SERIAL_NUMBER ? give(serial, data, size) : ONI_STATUS_NOT_SUPPORTED;
    }

    OniStatus setProperty(int id, const void* data, int) override {
        if (id == EMITTER) switches.emitter = *(uint64_t*)data;
        else if (id == ONI_DEVICE_PROPERTY_IMAGE_REGISTRATION && hasDepthStream) switches.registered = *(int*)data;
        else return ONI_STATUS_BAD_PARAMETER;
        return ONI_STATUS_OK;
    }
};

struct Driver : DriverBase {
    using DriverBase::DriverBase;

    OniStatus initialize(DeviceConnectedCallback on, DeviceDisconnectedCallback off,
                         DeviceStateChangedCallback changed, void* cookie) override {
        DriverBase::initialize(on, off, changed, cookie);
        static OniDeviceInfo infos[] = {{"sim:1301", "Tests", "Imitation"}, {"sim:1302", "Tests", "Imitation"}};
        for (auto& info : infos) deviceConnected(&info);
        return ONI_STATUS_OK;
    }

    DeviceBase* deviceOpen(const char* uri, const char*) override { return new Device(uri); }
    void deviceClose(DeviceBase* device) override { delete device; }
    void* enableFrameSync(StreamBase**, int) override { return this; }
    void shutdown() override {}
};

ONI_EXPORT_DRIVER(Driver)
