// Preloaded, makes Mesa's software device claim a graphics card's limit on the size of a buffer.
// Its own limit is 128 MiB, and llama.cpp would leave every larger tensor on the host.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetPhysicalDeviceProperties2 real_properties;

static void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *found) {
    real_properties(device, found);
    found->properties.limits.maxStorageBufferRange = UINT32_MAX;
    for (VkBaseOutStructure *next = found->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
            ((VkPhysicalDeviceMaintenance3Properties *)next)->maxMemoryAllocationSize = UINT32_MAX;
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES)
            ((VkPhysicalDeviceMaintenance4Properties *)next)->maxBufferSize = UINT32_MAX;
    }
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
    PFN_vkGetInstanceProcAddr real = dlsym(loader, "vkGetInstanceProcAddr");
    PFN_vkVoidFunction found = real(instance, name);
    if (!found || strncmp(name, "vkGetPhysicalDeviceProperties2", 30)) return found;
    real_properties = (PFN_vkGetPhysicalDeviceProperties2)found;
    return (PFN_vkVoidFunction)properties;
}
