#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace baleen {

struct MockRequest {
  std::string target;
  std::string authorization;
  size_t first_byte = 0;
};

struct MockReply {
  int status = 200;
  std::string body;
  std::string headers;                    // each line ends in CRLF
  size_t sent_bytes = std::string::npos;  // the connection closes after so much of the body
  bool hang = false;                      // and only once the client has closed it
};

// Plays the hub for one model on a loopback port, one request at a time.
class MockHub {
 public:
  using Files = std::map<std::string, std::string>;
  // May change the reply that the hub was about to give.
  using Tamper = std::function<void(const MockRequest&, MockReply&)>;

  static constexpr const char* kModel = "acme/whale-1.5";

  MockHub();
  ~MockHub();

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  // Makes these the files of a new commit, which `revision` then names, and returns it.
  std::string publish(const Files& files, const std::string& revision = "main");
  void tamper(Tamper tamper);
  // Those since the last call whose target holds `part`.
  std::vector<MockRequest> take_requests(const std::string& part = "");

  // Safetensors files count as large, and have a SHA-256. The others have git's SHA-1.
  static std::string digest(const std::string& name, const std::string& contents);

 private:
  void serve(int connection);
  MockReply answer(const MockRequest& request) const;
  MockReply list(const std::string& commit, size_t page) const;

  int listener_;
  int port_ = 0;
  std::mutex mutex_;
  std::map<std::string, Files> commits_;
  std::map<std::string, std::string> revisions_;
  Tamper tamper_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace baleen
