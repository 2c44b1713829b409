// LeakSanitizer calls this. ONNX Runtime 1.26 loses 32 bytes, once, when it examines the processor.
extern "C" const char* __lsan_default_suppressions() { return "leak:cpuinfo_x86_linux_init"; }
