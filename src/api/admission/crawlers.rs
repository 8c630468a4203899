//! Telling crawlers from people by their user agent.

/// Words by which a crawler that poses as a phone's browser still announces itself.
const ANNOUNCEMENTS: [&str; 7] =
    ["bot", "spider", "crawl", "compatible", "http", "preview", "external"];
/// Search engines whose apps have a browser of the same name as their crawler.
const SEARCH_APPS: [&str; 2] = ["Daum", "Sogou"];

/// Apps reach us through HTTP libraries and their own browsers, so those are taken for people.
pub fn is_crawler(user_agent: &str) -> bool {
    let known = (!user_agent.is_empty()).then(|| iscrawl::crawler_info(user_agent)).flatten();
    known.is_some_and(|crawler| {
        // A social app fetches previews of links under its name, and adds that to its browser's too.
        let is_app = crawler.tags == ["social-preview"] || SEARCH_APPS.contains(&&*crawler.pattern);
        crawler.tags != ["http-library"] && !(is_app && is_on_a_phone(user_agent))
    })
}

fn is_on_a_phone(user_agent: &str) -> bool {
    // Cubot makes phones.
    let lower = user_agent.to_lowercase().replace("cubot", "");
    ["android", "iphone", "ipad", "fban/"].iter().any(|word| lower.contains(word))
        && (lower.starts_with("mozilla/5.0 (") || lower.contains("fban/"))
        && !ANNOUNCEMENTS.iter().any(|word| lower.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PHONES: [&str; 2] = [
        "Mozilla/5.0 (Linux; Android 14; SM-S918B; wv) AppleWebKit/537.36 Version/4.0 Chrome/131.0 Mobile Safari/537.36",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    ];

    #[test]
    fn the_browsers_in_apps_are_people() {
        let apps = "[FBAN/FB4A;FBAV/490.0;FBPN/com.facebook.katana;] [FB_IAB/FB4A;FBAV/490.0;] [FBAN/FBIOS;FBAV/490.0] \
            [FBAN/Orca-Android;FBPN/com.facebook.orca] Instagram musical_ly_37.5 BytedanceWebview/d8a21c6 Snapchat/13.17 \
            [Pinterest/iOS] [LinkedInApp]/9.30 TwitterAndroid Line/14.19 MicroMessenger/8.0 KAKAOTALK/10.9 GSA/343.0 \
            NAVER(inapp;search) Telegram-Android/11.4 WhatsApp/2.24 Viber/23.9 Tumblr/36.0 Bluesky/1.9 Mastodon/2.7 \
            DaumApps/7.1 SogouMobileBrowser/5.30 baiduboxapp/13.70 YandexSearch/24.10 Reddit/2024.46";
        for app in apps.split_whitespace().chain(["MetaIAB Facebook"]) {
            assert!(PHONES.iter().all(|phone| !is_crawler(&format!("{phone} {app}"))), "{app}");
        }
        assert!(!is_crawler("[FBAN/FB4A;FBAV/490.0;FBPN/com.facebook.katana;FBDV/SM-S918B]"));
    }

    #[test]
    fn the_crawlers_of_the_same_firms_are_not() {
        for name in [
            "facebookexternalhit/1.1",
            "(compatible; Googlebot/2.1)",
            "Sogou web spider/4.0",
            "Chrome-Lighthouse",
        ] {
            assert!(is_crawler(name) && is_crawler(&format!("{} {name}", PHONES[0])), "{name}");
        }
        assert!(is_crawler("WhatsApp/2.24.23.78 A"));
    }
}
