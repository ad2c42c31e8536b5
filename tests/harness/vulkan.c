// A Vulkan driver that passes every call on to Mesa's software driver, LIBRARY. It logs each submission to FOLDER/log, and
// a file in FOLDER makes the next submission go wrong:
//
//   drop   its commands never run, and it is reported as done
//   lose   the device is lost
//   hang   it never returns
//   wrong  while this file exists, each dispatch of several workgroups lacks one
//
// If BUS is not 0, the adapter claims to be a discrete card of NVIDIA's on that bus.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

static PFN_vkGetDeviceProcAddr real_GetDeviceProcAddr;
static PFN_vkGetPhysicalDeviceProperties real_GetPhysicalDeviceProperties;
static PFN_vkGetPhysicalDeviceProperties2 real_GetPhysicalDeviceProperties2;
static PFN_vkEnumerateDeviceExtensionProperties real_EnumerateDeviceExtensionProperties;
static PFN_vkCreateBuffer real_CreateBuffer;
static PFN_vkCmdCopyBuffer real_CmdCopyBuffer;
static PFN_vkCmdDispatch real_CmdDispatch;
static PFN_vkQueueSubmit real_QueueSubmit;

static void *real(const char *name) {
    return dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL), name);
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    real_GetPhysicalDeviceProperties(device, properties);
    if (BUS) {
        properties->vendorID = 0x10de;
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    }
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    real_GetPhysicalDeviceProperties2(device, properties);
    GetPhysicalDeviceProperties(device, &properties->properties);
    for (VkBaseOutStructure *next = properties->pNext; next && BUS; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES)
            memset(((VkPhysicalDeviceIDProperties *)next)->deviceUUID, BUS, VK_UUID_SIZE);
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT)
            ((VkPhysicalDevicePCIBusInfoPropertiesEXT *)next)->pciBus = BUS;
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
            sprintf(((VkPhysicalDeviceDriverProperties *)next)->driverInfo, "bus-%02x", BUS);
    }
}

static VkResult EnumerateDeviceExtensionProperties(
    VkPhysicalDevice device, const char *layer, uint32_t *count, VkExtensionProperties *extensions
) {
    VkResult result = real_EnumerateDeviceExtensionProperties(device, layer, count, extensions);
    // The bus's extension takes the place of one that a program with no window does not need.
    for (uint32_t index = 0; extensions && index < *count; index++)
        if (!strcmp(extensions[index].extensionName, "VK_KHR_incremental_present"))
            strcpy(extensions[index].extensionName, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME);
    return result;
}

// A copy crosses the bus unless shaders can use both its buffers. A handle may be used again for another buffer.
#define MAX_BUFFERS 4096
static VkBuffer storage_buffers[MAX_BUFFERS];
static int storage_count;
static unsigned long bus_bytes;

static VkBuffer *find_storage(VkBuffer buffer) {
    for (int index = 0; index < storage_count; index++)
        if (storage_buffers[index] == buffer) return &storage_buffers[index];
    return NULL;
}

static VkResult CreateBuffer(
    VkDevice device, const VkBufferCreateInfo *info, const VkAllocationCallbacks *allocator, VkBuffer *buffer
) {
    VkResult result = real_CreateBuffer(device, info, allocator, buffer);
    VkBuffer *earlier = find_storage(*buffer);
    if (earlier) *earlier = VK_NULL_HANDLE;
    if (info->usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT && storage_count < MAX_BUFFERS)
        storage_buffers[storage_count++] = *buffer;
    return result;
}

static void CmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy *regions) {
    for (uint32_t index = 0; index < count && !(find_storage(from) && find_storage(to)); index++)
        bus_bytes += regions[index].size;
    real_CmdCopyBuffer(commands, from, to, count, regions);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    real_CmdDispatch(commands, x - (x > 1 && !access(FOLDER "/wrong", F_OK)), y, z);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    FILE *log = fopen(FOLDER "/log", "a");
    fprintf(log, "%d %lu\n", BUS, bus_bytes);
    fclose(log);
    bus_bytes = 0;
    if (!unlink(FOLDER "/hang"))
        for (;;) pause();
    if (!unlink(FOLDER "/lose")) return VK_ERROR_DEVICE_LOST;
    if (unlink(FOLDER "/drop")) return real_QueueSubmit(queue, count, submissions, fence);
    VkSubmitInfo emptied = submissions[0];
    emptied.commandBufferCount = 0;
    return real_QueueSubmit(queue, 1, &emptied, fence);
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

static PFN_vkVoidFunction wrapped(const char *name, PFN_vkVoidFunction function) {
#define WRAP(own) \
    if (function && (!strcmp(name, "vk" #own) || !strcmp(name, "vk" #own "KHR"))) \
        return real_##own = (PFN_vk##own)function, (PFN_vkVoidFunction)own;
    WRAP(GetDeviceProcAddr)
    WRAP(GetPhysicalDeviceProperties)
    WRAP(GetPhysicalDeviceProperties2)
    WRAP(EnumerateDeviceExtensionProperties)
    WRAP(CreateBuffer)
    WRAP(CmdCopyBuffer)
    WRAP(CmdDispatch)
    WRAP(QueueSubmit)
    return function;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return wrapped(name, real_GetDeviceProcAddr(device, name));
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    return wrapped(name, ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    return wrapped(name, ((PFN_vkGetInstanceProcAddr)real(__func__))(instance, name));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((VkResult (*)(uint32_t *))real(__func__))(version);
}
